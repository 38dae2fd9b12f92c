"""From labelled scans to a model. Nothing at inference imports this."""
