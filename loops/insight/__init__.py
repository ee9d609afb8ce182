"""Search, figures and findings, derived from tasks once they rest."""
