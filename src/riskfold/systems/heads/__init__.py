"""The kinds `heads` and `encoder` put a small head for each task on a backbone's token states.

`network.py` has what they share. The kind `encoder` is in `encoder*.py`, and `heads` starts in `system.py`.
"""
