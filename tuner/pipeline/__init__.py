"""Features, ensemble and decision rule, driven by the label scheduler."""
