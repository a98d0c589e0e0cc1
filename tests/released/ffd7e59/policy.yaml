min_photos: 4
min_brightness: 30
min_sharpness: 850
rules:
  - {grade_at_least: heavy, min_score: 0.53}
  - {class: dust, grade_at_least: moderate, min_score: 0.67, min_area: 0.01}
