"""The settings of `[records]`."""

from typing import Literal

from pydantic import Field

from archiver.config.values import NameList, Regex, Section

Charge = Literal["request", "slot"]


class RecordSettings(Section):
    """How ads become documents."""

    site_attributes: NameList = Field(
        default=[
            "MATCH_EXP_JOB_GLIDEIN_CMSSite",
            "MATCH_EXP_JOBGLIDEIN_CMSSite",
            "MATCH_GLIDEIN_CMSSite",
            "MachineAttrGLIDEIN_CMSSite0",
            "MachineAttrCMSProcessingSiteName0",
            "MATCH_EXP_JOBGLIDEIN_ResourceName",
            "MachineAttrGLIDEIN_ResourceName0",
            "MATCH_EXP_JOB_GLIDEIN_Site",
            "MATCH_GLIDEIN_Site",
            "MachineAttrGLIDEIN_Site0",
            "RemoteHost",
            "LastRemoteHost",
        ]
    )
    """Job attributes that name the site; the first that is set counts. The two hosts give their DNS domain."""
    project_attributes: NameList = Field(default=["ProjectName"])
    """Job attributes that name the project; the first that is set counts."""
    group_attributes: NameList = Field(default=["AcctGroup", "AccountingGroup"])
    """Job attributes that name the group; the first that is set counts. `AccountingGroup` loses its user's name."""
    charge: Charge = "request"
    """Whether a job is charged for the cores, GPUs and memory of its `request`, or for all that its `slot` gave."""
    count_mirrors: bool = False
    """Count routed jobs' sources and Condor-C jobs in totals. Set it if the jobs that they mirror are not archived."""
    promote: dict[str, Literal["keyword", "long", "double", "boolean", "date"]] = Field(default_factory=dict)
    """Attributes that get a field of their own, each with its type: `keyword`, `long`, `double`, `boolean`, `date`."""
    error_patterns: dict[str, Regex] = Field(default_factory=dict)
    """More classes of error: a name, and a regular expression for shadow log lines and hold or vacate reasons."""
