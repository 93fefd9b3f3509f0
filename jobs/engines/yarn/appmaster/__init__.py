"""Our ApplicationMaster: its jar, the plan that it reads and the status that it writes."""

from pathlib import Path

JAR = Path(__file__).with_name("appmaster.jar")
