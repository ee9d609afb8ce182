"""Who is needed for a write, who may decide on it, and what they must be warned of.

These are pure rules. `loops.models.review` gathers the facts for them, and the actions, the pages and the check before
dispatch all ask there, so they cannot disagree.
"""
