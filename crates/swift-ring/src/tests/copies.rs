use super::*;

/// One replica on one device, and the round that gives half of it to a second.
fn growth() -> (Ring, Ring) {
    let old = built(4, &goal(&[1.0], 1));
    let new = round(&old, &goal(&[1.0; 2], 1)).ring;
    (old, new)
}

#[test]
fn a_source_keeps_its_partitions_until_the_copy_ends() {
    let (old, new) = growth();
    let copying = new.clone().begin_copy(&old);
    assert_eq!((loads(&copying), copying.replicas()), (vec![16, 8], 1));
    assert_eq!((copying.copies_from("s-0"), copying.copies_from("s-1")), (8, 0));
    assert_eq!(Ring::read(&copying.to_bytes()).as_ref(), Ok(&copying));
    assert_eq!(rebalance(&copying, &goal(&[1.0; 2], 1)).err(), Some(Error::Copying));
    assert_eq!(copying.end_copy(), new);
}

#[test]
fn an_aborted_copy_returns_to_the_sources_that_live() {
    let (old, new) = growth();
    for (dead, expected) in [("s-1", [16, 0]), ("s-0", [8, 8])] {
        let aborted = new.clone().begin_copy(&old).abort_copy(|device| device.host == dead);
        assert_eq!(loads(&aborted), expected, "{dead}");
    }
}

#[test]
fn nothing_is_copied_from_a_removed_device_or_beside_another_replica() {
    let one = built(4, &goal(&[1.0; 2], 1));
    let two = built(4, &goal(&[1.0; 2], 2));
    for (old, goal) in [(&one, goal(&[1.0], 1)), (&one, goal(&[1.0; 3], 3)), (&two, goal(&[1.0; 3], 2))] {
        let next = round(old, &goal);
        assert!(next.moved > 0 && !next.ring.begin_copy(old).is_copying());
    }
}
