//! Who met whom, and who beat whom.

/// A label for each node; two nodes share one when each can reach the other along `edges`.
/// Label 0 is the largest such set, 1 the next, and so on. This is Kosaraju's algorithm.
pub(crate) fn strong_components(
    nodes: usize,
    edges: impl IntoIterator<Item = (usize, usize)>,
) -> Vec<usize> {
    let (mut forward, mut backward) = (vec![Vec::new(); nodes], vec![Vec::new(); nodes]);
    for (from, to) in edges {
        forward[from].push(to);
        backward[to].push(from);
    }
    let mut seen = vec![false; nodes];
    let finished = Vec::from_iter((0..nodes).flat_map(|start| walk(&forward, start, &mut seen)));
    seen.fill(false);
    let walks = finished.into_iter().rev().map(|start| walk(&backward, start, &mut seen));
    let mut components = Vec::from_iter(walks.filter(|members| !members.is_empty()));
    components.sort_by_cached_key(|members| {
        (std::cmp::Reverse(members.len()), members.iter().min().copied())
    });
    let mut labels = vec![0; nodes];
    for (label, members) in components.iter().enumerate() {
        members.iter().for_each(|&member| labels[member] = label);
    }
    labels
}

/// The nodes not yet `seen` that `start` reaches, in the order that a depth-first search leaves them.
fn walk(neighbours: &[Vec<usize>], start: usize, seen: &mut [bool]) -> Vec<usize> {
    let (mut finished, mut path, mut next) = (Vec::new(), Vec::new(), Some(start));
    loop {
        match next {
            Some(node) if !std::mem::replace(&mut seen[node], true) => {
                path.push((node, neighbours[node].iter()));
            }
            Some(_) => {}
            None => finished.extend(path.pop().map(|(node, _)| node)),
        }
        let Some((_, rest)) = path.last_mut() else { return finished };
        next = rest.next().copied();
    }
}

/// Whether some path along `edges` returns to its start.
pub(crate) fn has_cycle(nodes: usize, edges: &[(usize, usize)]) -> bool {
    strong_components(nodes, edges.iter().copied()).into_iter().max() < nodes.checked_sub(1)
}

#[test]
fn components_are_the_sets_that_reach_each_other() {
    use super::random::Random;

    const NODES: usize = 9;
    for trial in 0..200 {
        let mut random = Random::new(0, "graph", trial);
        let edges = Vec::from_iter((0..12).map(|_| (random.below(NODES), random.below(NODES))));
        // Warshall's transitive closure.
        let mut reaches: [[bool; NODES]; NODES] =
            std::array::from_fn(|a| std::array::from_fn(|b| a == b || edges.contains(&(a, b))));
        let pairs = || (0..NODES).flat_map(|a| (0..NODES).map(move |b| (a, b)));
        for via in 0..NODES {
            pairs().for_each(|(a, b)| reaches[a][b] |= reaches[a][via] && reaches[via][b]);
        }
        let labels = strong_components(NODES, edges);
        assert!(pairs().all(|(a, b)| (labels[a] == labels[b]) == (reaches[a][b] && reaches[b][a])));
    }
}
