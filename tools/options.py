"""The flags that the tools share."""

from absl import flags

from tools.records import RESULTS_PATH

DATA_DIR = flags.DEFINE_string("data_dir", None, "The directory of digits/, pacs/, sites/ etc.")
ONLY = flags.DEFINE_string("only", "", "A regular expression that a run's settings must match.")
RESULTS = flags.DEFINE_string("results", str(RESULTS_PATH), "The file to append records to.")
