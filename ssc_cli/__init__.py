"""The command line. It lives outside `ssc_ensemble` so that `--help` need not import Keras."""
