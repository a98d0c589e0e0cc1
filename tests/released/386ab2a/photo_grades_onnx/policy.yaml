rules:
  - {overall_at_least: heavy, min_score: 0.257}
