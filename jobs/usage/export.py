import csv
import io
import re

from jobs.usage.report import Report

# Where a spreadsheet may start a cell: in much of Europe it splits lines at semicolons.
BEFORE_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+@-])""")


def as_csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([report.group_by, "gpu_hours", "estimated_gpu_hours", "simulated_gpu_hours"])
    for row in report.rows:
        # Spreadsheets run a cell that starts like a formula; the apostrophe makes it text.
        key = BEFORE_FORMULA.sub(r"\1'", row.key)
        hours = (row.gpu_hours, row.estimated_gpu_hours, row.simulated_gpu_hours)
        writer.writerow([key, *(f"{value:.6f}" for value in hours)])
    return text.getvalue()
