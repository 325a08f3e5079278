"""The process that looks up queued jobs in the pool. `questions.live` starts the process."""
