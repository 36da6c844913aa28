"""Competitor traffic from Similarweb, paying for each figure once."""
