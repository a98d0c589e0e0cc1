format_version: 1
min_photos: 2
min_brightness: 30
max_overexposure: 0.3
max_glare: 0.6
min_sharpness: 10
min_crispness: 0.3
max_unfamiliar: 0.97
off_subject: review
costs: {wash: 12, missed: 60, review: 1}
rules:
  - {overall_at_least: heavy, min_score: 0.485}
  - {class: mud, grade_at_least: heavy, min_score: 0.7, min_area: 0.02}
  - {class: droppings, min_score: 0.495}
  - {grade_at_least: moderate, min_coverage: 0.17}
