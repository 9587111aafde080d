"""x"""


def fit_policy():
    """x"""


def update_policy():
    """x"""


def act():
    """x"""
