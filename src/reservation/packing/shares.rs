//! Decides how many units go to which node, given how many each node has room for.

use std::cmp::Reverse;

/// How many units one candidate can take.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// The candidate's index.
    pub index: usize,
    pub most: i64,
    /// How many units the candidate can take without disturbing a pod.
    pub idle: i64,
    /// How many units the reservation had here before an edit.
    pub previous: i64,
    /// How many GPUs the reservation's owners use here.
    pub used_by_owners: i64,
    /// The GPU-seconds before the start that it would newly keep from long pods, if it took all that it can.
    pub closed: i128,
}

/// The units that go to one node.
pub(super) struct Share {
    pub room: Room,
    pub units: i64,
}

impl Share {
    /// The units that stay where the reservation has them or its pods run.
    pub fn kept(&self) -> i64 {
        self.room.previous.min(self.units).saturating_add(self.room.used_by_owners)
    }

    /// The units that other pods must give up.
    pub fn disturbed(&self) -> i64 {
        (self.units - self.room.idle).max(0)
    }
}

pub(super) fn total_room(rooms: &[Room]) -> i64 {
    rooms.iter().map(|room| room.most).fold(0, i64::saturating_add)
}

/// Places the units on as few nodes as possible, but first on the nodes where the reservation already has an
/// allocation or pods. The error is how many units there is room for.
pub(super) fn on_fewest_nodes(mut rooms: Vec<Room>, units: i64) -> Result<Vec<Share>, i64> {
    rooms.sort_by_key(|room| {
        (
            Reverse(room.used_by_owners),
            Reverse(room.previous),
            Reverse(room.most),
            Reverse(room.idle),
            room.closed,
        )
    });
    let in_use = rooms.iter().take_while(|room| room.used_by_owners > 0 || room.previous > 0).count();
    let (rooms_in_use, mut new_rooms) = rooms.split_at(in_use);
    let mut shares: Vec<_> = rooms_in_use.iter().map(|&room| Share { room, units: 0 }).collect();
    let mut unplaced = units;
    // First cover the GPUs of running owners, then give each node what it had, and then fill those nodes up.
    unplaced -= raise_to_goal(&mut shares, unplaced, |room| room.used_by_owners);
    unplaced -= raise_to_goal(&mut shares, unplaced, |room| room.previous);
    unplaced -= raise_to_goal(&mut shares, unplaced, |room| room.most);
    // Fill the largest new node, again and again, until one node can take all that is left.
    while unplaced > 0 {
        let Some((&largest, smaller)) = new_rooms.split_first() else { return Err(units - unplaced) };
        let room = best_single_room(new_rooms, unplaced).unwrap_or(largest);
        let taken = room.most.min(unplaced);
        shares.push(Share { room, units: taken });
        unplaced -= taken;
        new_rooms = smaller;
    }
    shares.retain(|share| share.units > 0);
    Ok(shares)
}

/// Raises each share in turn to its goal, while the `available` units last. Returns how many units that took.
fn raise_to_goal(shares: &mut [Share], available: i64, goal: impl Fn(&Room) -> i64) -> i64 {
    let mut taken = 0;
    for share in shares {
        let missing = goal(&share.room).min(share.room.most) - share.units;
        let added = missing.clamp(0, available - taken);
        share.units += added;
        taken += added;
    }
    taken
}

/// Of the rooms that can take all the units, the room that disturbs pods least, and then the tightest fit.
/// `rooms` has the largest first.
fn best_single_room(rooms: &[Room], units: i64) -> Option<Room> {
    let large_enough = rooms.iter().take_while(|room| room.most >= units);
    large_enough.min_by_key(|room| ((units - room.idle).max(0), room.closed, room.most)).copied()
}

/// The most units that any node gets, if they are spread evenly.
pub(super) fn even_share(units: i64, nodes: usize) -> i64 {
    (units as u64).div_ceil(nodes as u64) as i64
}

/// Places the units on exactly `nodes` nodes, as evenly as their room allows. The error is how many units
/// there is room for.
pub(super) fn spread_evenly(mut rooms: Vec<Room>, units: i64, nodes: usize) -> Result<Vec<Share>, i64> {
    let even_share = even_share(units, nodes);
    rooms.sort_by_key(|room| {
        (
            Reverse(room.most.min(even_share)),
            Reverse(room.used_by_owners),
            Reverse(room.previous),
            Reverse(room.idle.min(even_share)),
            room.closed,
            room.most,
        )
    });
    let chosen = rooms.len().min(nodes);
    if total_room(&rooms[..chosen]) < units {
        // The preferred nodes are too small together, so try the largest.
        rooms.sort_by_key(|room| Reverse(room.most));
    }
    rooms.truncate(chosen);
    let room_for = total_room(&rooms);
    if room_for < units || chosen < nodes {
        return Err(room_for.min(units / nodes as i64 * chosen as i64));
    }
    // The smallest nodes go first, so that the larger ones can take what those have no room for.
    rooms.sort_by_key(|room| room.most);
    let mut shares = Vec::new();
    let mut unplaced = units;
    for room in rooms {
        let nodes_left = (nodes - shares.len()) as i64;
        let taken = room.most.min(unplaced / nodes_left);
        shares.push(Share { room, units: taken });
        unplaced -= taken;
    }
    Ok(shares)
}
