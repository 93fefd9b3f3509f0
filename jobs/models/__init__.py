from jobs.models.files import Fetch, JobFile, ServerFolder
from jobs.models.hadoop import HadoopUser, OutsideApplication
from jobs.models.job import Attempt, Event, Job, Reason, State, Task
from jobs.models.ledger import Allocation
from jobs.models.site import Environment, Variable
from jobs.models.team import Membership, Team
from jobs.models.upload import PartialUpload, Upload

__all__ = [
    "Allocation",
    "Attempt",
    "Environment",
    "Event",
    "Fetch",
    "HadoopUser",
    "Job",
    "JobFile",
    "Membership",
    "OutsideApplication",
    "PartialUpload",
    "Reason",
    "ServerFolder",
    "State",
    "Task",
    "Team",
    "Upload",
    "Variable",
]
