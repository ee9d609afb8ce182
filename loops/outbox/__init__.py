"""Webhooks and notifications.

A change writes one `Delivery` row for each address that should hear of it, in its own transaction (`events`). So no
event is lost, and none is announced that was rolled back. Workers later send each row at least once (`deliveries`), as
a signed webhook (`webhooks`) or through Apprise (`notifications`).
"""
