"""Model names, parameters, encoding, estimators and the configuration format."""
