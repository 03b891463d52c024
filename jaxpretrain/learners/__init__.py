"""Learners: from unlabeled rows and a few labeled ones to a fit that predicts."""
