"""Ray's private names."""


def has_wandb_key() -> bool:
    """Whether Ray's W&B callback will find an API key."""
    from ray.air.integrations.wandb import _set_api_key

    try:
        _set_api_key()
    except ValueError:
        return False
    return True
