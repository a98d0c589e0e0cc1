"""From predictions and a policy to a verdict for each vehicle."""
