"""What the operator adds to Swift's proxy server. Each module extends one of Swift's own filters.

The files reach the pods beside the config, so they run in any image, under Python 3.9 or later.
"""
