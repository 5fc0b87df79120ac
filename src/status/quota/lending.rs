//! Whose idle guarantee the borrowers use. A guarantee is tied to no node, so this is a matter of bookkeeping:
//!
//! - Borrowers first use what nobody owns.
//! - Beyond that, a team takes what its parent has not passed on to a child, and then what its siblings leave idle.
//!   Only then does the parent borrow for it.
//! - Idle guarantees on one level lend in proportion to their sizes.

use crate::model::teams::tree::{ROOT, TeamId};

/// One team's figures for one type. They include its children's.
#[derive(Clone, Copy)]
pub struct Use {
    pub guaranteed: i64,
    pub used: i64,
}

impl Use {
    pub fn borrowed(self) -> i64 {
        (self.used - self.guaranteed).max(0)
    }

    fn idle(self) -> i64 {
        (self.guaranteed - self.used).max(0)
    }
}

/// What each team lends. Both lists are by team, and a parent comes before its children. The root is taken to be
/// guaranteed the whole capacity.
///
/// A team's *relief* is what it gets of the GPUs that are spare above it, so that its children need less of each other's.
pub fn lent(children: &[Vec<TeamId>], uses: &[Use]) -> Vec<i64> {
    let idle_of_children = |team: TeamId| children[team].iter().map(|&child| uses[child].idle()).sum::<i64>();
    // What is in use of the idle guarantees of a team's children, if the team lends nothing and gets no relief. A
    // negative amount is what the team has to spare instead.
    let shortfall = |team: TeamId| idle_of_children(team) - uses[team].idle();

    // The same for all the levels below a team together, which is the most relief that it can use.
    let mut lent_within = vec![0; uses.len()];
    for team in (0..uses.len()).rev() {
        let below: i64 = children[team].iter().map(|&child| lent_within[child]).sum();
        lent_within[team] = (shortfall(team) + below).max(0);
    }

    let mut lent = vec![0; uses.len()];
    let mut relief = vec![0; uses.len()];
    for team in ROOT..uses.len() {
        let lacking = shortfall(team) + lent[team] - relief[team];
        share(lacking, &children[team], |child| uses[child].idle(), &mut lent);
        share(-lacking, &children[team], |child| lent_within[child], &mut relief);
    }
    lent
}

/// Shares an amount among teams in proportion to the `most` that each can take. The parts are whole, and add up.
fn share(amount: i64, teams: &[TeamId], most: impl Fn(TeamId) -> i64, parts: &mut [i64]) {
    let mut room: i64 = teams.iter().map(|&team| most(team)).sum();
    let mut left = amount.clamp(0, room);
    for &team in teams {
        let part = i128::from(left) * i128::from(most(team)) / i128::from(room.max(1));
        parts[team] = part as i64;
        left -= parts[team];
        room -= most(team);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A team's parent, its guarantee, and what its own pods use. The first team is number 1.
    type Team = (TeamId, i64, i64);
    /// A name, the capacity, what namespaces in no quota use, the teams, and what each lends.
    type Case<'a> = (&'a str, i64, i64, &'a [Team], &'a [i64]);

    fn lent_by(capacity: i64, used_outside: i64, teams: &[Team]) -> Vec<i64> {
        let mut children = vec![Vec::new(); teams.len() + 1];
        let mut uses = vec![Use { guaranteed: capacity, used: used_outside }];
        uses.extend(teams.iter().map(|&(_, guaranteed, used)| Use { guaranteed, used }));
        for (index, &(parent, ..)) in teams.iter().enumerate().rev() {
            children[parent].insert(0, index + 1);
            uses[parent].used += uses[index + 1].used;
        }
        lent(&children, &uses)[1..].to_vec()
    }

    #[test]
    fn what_nobody_owns_goes_first_then_the_siblings_guarantees_and_then_the_strangers() {
        let family = |used| [(0, 16, 0), (1, 8, used), (1, 8, 0), (0, 8, 0)];
        let table: [Case; 13] = [
            ("nobody borrows", 16, 0, &[(0, 8, 8), (0, 8, 2)], &[0, 0]),
            ("one lender", 16, 0, &[(0, 8, 12), (0, 8, 2)], &[0, 4]),
            ("unowned GPUs suffice", 20, 0, &[(0, 8, 12), (0, 8, 2)], &[0, 0]),
            ("they cover a part", 19, 0, &[(0, 8, 12), (0, 8, 2)], &[0, 1]),
            ("in proportion to what is idle", 24, 0, &[(0, 8, 14), (0, 8, 0), (0, 8, 4)], &[0, 4, 2]),
            ("whole GPUs", 3, 2, &[(0, 1, 0), (0, 1, 0), (0, 1, 0)], &[0, 1, 1]),
            ("a namespace in no quota", 10, 5, &[(0, 8, 0)], &[3]),
            ("a sibling before a stranger", 24, 0, &family(14), &[0, 0, 6, 0]),
            ("and then the stranger", 24, 0, &family(19), &[0, 0, 8, 3]),
            ("unowned GPUs before a sibling", 28, 0, &family(14), &[0, 0, 2, 0]),
            ("a family lends to a stranger", 24, 10, &family(12), &[3, 0, 7, 7]),
            ("the parent's rest before a sibling", 12, 0, &[(0, 12, 0), (1, 4, 9), (1, 4, 0)], &[0, 0, 1]),
            ("never more than is idle", 8, 20, &[(0, 8, 3)], &[5]),
        ];
        for (case, capacity, used_outside, teams, expected) in table {
            assert_eq!(lent_by(capacity, used_outside, teams), expected, "{case}");
        }
    }

    #[test]
    fn in_any_tree_the_leaves_lend_what_is_borrowed_beyond_the_unowned_gpus() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut teams: Vec<Team> =
                (0..random.usize(1..12)).map(|id| (random.usize(..=id), 0, 0)).collect();
            let is_leaf: Vec<_> = (1..=teams.len()).map(|id| teams.iter().all(|team| team.0 != id)).collect();
            let unowned = random.i64(0..6);
            let mut capacity = unowned;
            for index in (0..teams.len()).rev() {
                if is_leaf[index] {
                    teams[index] = (teams[index].0, random.i64(0..9), random.i64(0..9));
                }
                let (parent, guaranteed, _) = teams[index];
                match parent {
                    ROOT => capacity += guaranteed,
                    _ => teams[parent - 1].1 += guaranteed,
                }
            }
            let lent = lent_by(capacity, 0, &teams);
            let mut totals = [0; 3];
            for index in (0..teams.len()).filter(|&index| is_leaf[index]) {
                let own = Use { guaranteed: teams[index].1, used: teams[index].2 };
                assert!((0..=own.idle()).contains(&lent[index]), "{teams:?}");
                totals = [totals[0] + lent[index], totals[1] + own.borrowed(), totals[2] + own.idle()];
            }
            let [lent, borrowed, idle] = totals;
            assert_eq!(lent, (borrowed - unowned).clamp(0, idle), "{unowned} unowned and {teams:?}");
        }
    }
}
