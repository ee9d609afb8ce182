"""The life of a write: propose, dispatch, reconcile. `operations` alone changes an operation."""
