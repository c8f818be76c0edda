"""The quota problem: slice quotas that keep SLAs, over a scheduler that is faster than the controller."""
