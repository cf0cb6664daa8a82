# A tight score, from the first frame on, with a video each time.
episodes: 1000
interval: 500_000
run_on_first_step: true
capture_videos: true
