"""From one trial to class probabilities: scale, whiten, score against templates, calibrate, and correct by the map."""
