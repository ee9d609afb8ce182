"""`{% load navigation %}`, for the frame."""

from django import template

from console.pages.navigation import entries

register = template.Library()
register.simple_tag(entries, name="navigation_entries")
