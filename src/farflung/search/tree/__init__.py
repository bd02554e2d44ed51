"""The searcher for the four fast metrics: a k-d tree whose leaves are scanned in low precision."""
