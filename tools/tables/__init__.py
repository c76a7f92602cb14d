"""The runs behind each table of the manual."""

# The function of each table. It is imported late, after the process settings are made.
TABLES = {
    "adaptation": "adaptation:generate_runs",
    "demo": "demo:generate_runs",
    "left-out-pacs": "left_out:PACS.generate_runs",
    "left-out-office-home": "left_out:OFFICE_HOME.generate_runs",
    "left-out-digits-dg": "left_out:DIGITS_DG.generate_runs",
    "frozen-pacs": "frozen_pacs:generate_runs",
    "student": "frozen_pacs:generate_student_runs",
    "fact-digits": "fact_paper:DIGITS.generate_runs",
    "fact-pacs": "fact_paper:PACS.generate_runs",
    "dwt-digits": "dwt_paper:generate_runs",
    "segmentation": "segmentation:generate_runs",
    "regression": "regression:generate_runs",
    "guard": "guard:generate_runs",
    "shift": "shift:generate_runs",
    "ablations": "ablations:generate_runs",
    "phase-edges": "phase_edges:generate_runs",
}
