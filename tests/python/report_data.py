"""Reads back what a report draws."""

import json
import re


def chart_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text())[1])
