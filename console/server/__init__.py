"""The ASGI server. A request passes through its modules in this order:

1. `listening` runs uvicorn, and `connection` limits the time that the headers may take.
2. `gateway` finds who the client is, limits its body, and chooses its lane of `threads`.
3. `asgi` sends it to one of the `routes` that need ASGI itself, or else to Django.
4. `handler` runs Django's view on one of the lane's threads. A view can make its caller wait by `holding` it.
"""
