"""Base learners: SVM, networks, naive Bayes, k-NN, linear models, trees and external estimators."""
