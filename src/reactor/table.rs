//! A slab whose ids carry a generation, so that an old id never finds the value that took over its slot.

use std::marker::PhantomData;

use slab::Slab;

/// What an id of a [`Table`] holds. The keys of one table are ordered by age, oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableKey {
    /// Counts the insertions into the table. It wraps after four billion, when the first ids are long forgotten.
    pub(super) generation: u32,
    pub(super) index: u32,
}

/// A type that wraps a [`TableKey`], so that the ids of different tables cannot be mixed up.
pub trait TableId: Copy {
    fn from_key(key: TableKey) -> Self;
    fn key(self) -> TableKey;
}

/// Its iterators go by slot, which is not the order of insertion. [`Table::ids`] has that order.
pub struct Table<Id, T> {
    slots: Slab<TableSlot<T>>,
    last_generation: u32,
    id_type: PhantomData<Id>,
}

struct TableSlot<T> {
    generation: u32,
    value: T,
}

impl<Id, T> Default for Table<Id, T> {
    fn default() -> Self {
        Self {
            slots: Slab::new(),
            last_generation: 0,
            id_type: PhantomData,
        }
    }
}

impl<Id: TableId, T> Table<Id, T> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Inserts a value that must know its own id. The id of a failure is not given out again.
    pub fn try_insert_with<E>(&mut self, create: impl FnOnce(Id) -> Result<T, E>) -> Result<Id, E> {
        let id = self.next_id();
        self.fill_slot(id, create(id)?);
        Ok(id)
    }

    fn next_id(&mut self) -> Id {
        self.last_generation = self.last_generation.wrapping_add(1);
        id_of(self.slots.vacant_key(), self.last_generation)
    }

    fn fill_slot(&mut self, id: Id, value: T) {
        self.slots.insert(TableSlot {
            generation: id.key().generation,
            value,
        });
    }

    pub fn get(&self, id: Id) -> Option<&T> {
        let slot = self.slots.get(id.key().index as usize)?;
        if slot.generation != id.key().generation {
            return None;
        }
        Some(&slot.value)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        let slot = self.slots.get_mut(id.key().index as usize)?;
        if slot.generation != id.key().generation {
            return None;
        }
        Some(&mut slot.value)
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.get(id)?;
        let slot = self.slots.remove(id.key().index as usize);
        self.shrink_if_empty();
        Some(slot.value)
    }

    /// Otherwise one burst would cost memory, and time in every iteration, for the rest of the daemon's life.
    fn shrink_if_empty(&mut self) {
        if self.slots.is_empty() {
            self.slots = Slab::new();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.slots
            .iter()
            .map(|(index, slot)| (id_of(index, slot.generation), &slot.value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Id, &mut T)> {
        self.slots
            .iter_mut()
            .map(|(index, slot)| (id_of(index, slot.generation), &mut slot.value))
    }

    /// All ids, oldest first.
    pub fn ids(&self) -> Vec<Id> {
        let mut ids: Vec<Id> = self.iter().map(|(id, _)| id).collect();
        ids.sort_unstable_by_key(|id| id.key());
        ids
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, slot)| &slot.value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|(_, slot)| &mut slot.value)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}

fn id_of<Id: TableId>(index: usize, generation: u32) -> Id {
    Id::from_key(TableKey {
        generation,
        index: index as u32,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reactor::ConnectionId;

    impl<Id: TableId, T> Table<Id, T> {
        fn insert(&mut self, value: T) -> Id {
            self.try_insert_with(|_| Ok::<_, ()>(value)).unwrap()
        }
    }

    #[test]
    fn a_reused_slot_does_not_answer_to_the_old_id() {
        let mut table = Table::<ConnectionId, &str>::new();
        let old = table.insert("old");
        let other = table.insert("other");
        assert_eq!(table.remove(old), Some("old"));
        let new = table.insert("new");
        assert_eq!(new.key().index, old.key().index);

        assert_eq!(table.get(old), None);
        assert_eq!(table.get_mut(old), None);
        assert_eq!(table.remove(old), None);
        assert_eq!(table.get(new), Some(&"new"));
        assert_eq!(table.ids(), [other, new]);
    }

    #[test]
    fn an_emptied_table_does_not_repeat_its_ids() {
        let mut table = Table::<ConnectionId, &str>::new();
        let old = table.insert("old");
        table.remove(old);
        assert!(table.is_empty());

        table.insert("new");
        assert_eq!(table.get(old), None);
    }

    #[test]
    fn a_value_learns_its_id_and_a_failed_one_leaves_no_trace() {
        let mut table = Table::<ConnectionId, ConnectionId>::new();
        let failed = table.try_insert_with(Err).unwrap_err();
        let id = table.try_insert_with(Ok::<_, ()>).unwrap();

        assert_eq!(table.get(failed), None);
        assert!(table.iter().eq([(id, &id)]));
        assert!(table.iter_mut().map(|(id, value)| (id, *value)).eq([(id, id)]));
    }
}
