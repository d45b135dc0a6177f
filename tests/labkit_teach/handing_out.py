from labkit_teach.course import release


def hand_out(course, folder, parts=()):
    """Hand out parts that must have no fault, and return a line for each file written."""
    done = release.hand_out(course, folder, parts)
    assert not done.faults
    return done.written
