"""The question `job`: what happened to a job, or to many."""
