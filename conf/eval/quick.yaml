# A rough score at the end.
episodes: 16
interval: null
final_video: false
