import json
import helper
DEPTH = json.load(open("depth.json"))
def keeper(view):
    return 52.5 - DEPTH, helper.FOLLOW * view.ball.y
