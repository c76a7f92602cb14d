"""The runs behind each table of the manual."""

# The function of each table. It is imported late, after the process settings are made.
TABLES = {
    "sites": "sites.runs:generate_runs",
    "labeled-fit": "sites.labeled_fit:generate_runs",
    "adaptation": "tables.adaptation:generate_runs",
    "demo": "tables.demo:generate_runs",
    "left-out-pacs": "tables.left_out:PACS.generate_runs",
    "left-out-office-home": "tables.left_out:OFFICE_HOME.generate_runs",
    "left-out-digits-dg": "tables.left_out:DIGITS_DG.generate_runs",
    "fact-digits": "tables.fact_paper:DIGITS.generate_runs",
    "fact-pacs": "tables.fact_paper:PACS.generate_runs",
    "dwt-digits": "tables.dwt_paper:generate_runs",
    "segmentation": "tables.segmentation:generate_runs",
    "regression": "tables.regression:generate_runs",
    "guard": "tables.guard:generate_runs",
    "shift": "tables.shift:generate_runs",
    "ablations": "tables.ablations:generate_runs",
    "phase-edges": "tables.phase_edges:generate_runs",
}
