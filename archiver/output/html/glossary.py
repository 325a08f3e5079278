"""The terms that a page explains where it uses them."""

import re
from collections.abc import Iterable

_TERMS = {
    "Pressure": "The idle jobs that may run at a site. A job counts at every site where it may run.",
    "Badput": "Core hours whose work was lost, because the job was evicted, held or removed before it finished.",
    "Core hours": "Cores held, times the hours for which they were held, whether or not the job used them.",
    "GPU hours": "GPUs held, times the hours for which they were held.",
    "GiB hours": "Memory held, times the hours for which it was held.",
    "CPU efficiency": "CPU time used, as a share of the core hours held.",
    "Memory efficiency": "Peak memory used, as a share of the memory held.",
    "GPU efficiency": "GPU time used, as a share of the GPU hours held.",
    "Pilot": "A placeholder job that holds a machine at a site, and runs this pool's jobs there.",
    "Stranded": "Idle cores in a pilot that has too little memory left to start a job.",
    "Retiring": "Cores of a pilot that is near its end, and starts no new jobs.",
    "Duty cycle": "The share of its time that a schedd is busy. Near the top, it is slow to start jobs.",
    "Shadow": "The process on the schedd that looks after one running job.",
    "DAGMan": "The job that submits a workflow's other jobs in order.",
    "Eviction": "A run that was cut short. The job goes back to the queue.",
    "Attempt": "One run of a job. A job that is evicted and starts again has several.",
    "Effective priority": "A user's recent usage, times a factor. A lower number gets a larger share of the pool.",
    "Dead letter": "A record that the archiver could not store, and keeps on disk.",
}


def terms_in(labels: Iterable[str]) -> dict[str, str]:
    """The terms in these titles and headings, with their meanings."""
    text = "\n".join(labels)
    return {term: meaning for term, meaning in _TERMS.items() if re.search(rf"\b{term}", text, re.IGNORECASE)}
