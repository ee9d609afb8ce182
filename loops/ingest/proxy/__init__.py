"""The requests that pass through the proxy become a recording.

- `bodies` reads a request and its reply.
- `matching` finds the recording that the request continues, and what is new in it.
- `asides` marks the turns that are nothing the customer has just said.
- `exchanges` stores the request, and later its reply.
- `provider_ids` keeps accounts from naming what the provider holds for each other.
"""
