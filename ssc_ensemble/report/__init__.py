"""From results.csv to tables, figures and one HTML page. Nothing here runs a model."""
