"""Submissions that the Scorer must refuse, accept or survive, each kind in several spellings."""
