//! Changes to a set.

use super::Writer;
use super::journal::Operands;
use crate::value::set::{self, LargeSet};
use crate::value::{Form, Large, Set};

impl Writer<'_, Set> {
    /// Returns whether the member is new.
    #[inline]
    pub fn insert(&mut self, member: &[u8]) -> bool {
        if !self.is_large() {
            let view = self.view();
            if view.contains(member) {
                return false;
            }
            if view.stays_packed(member) {
                set::insert_packed(&mut self.packed_mut(), member);
                return true;
            }
            self.upgrade(view.into());
        }
        let (set, mut undo) = self.large_mut();
        let is_new = set.insert(member);
        if is_new {
            undo.log(take_out, &[member]);
        }
        is_new
    }

    /// Returns whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        if !self.is_large() {
            let Some(span) = self.view().find_packed(member) else { return false };
            set::remove_packed(&mut self.packed_mut(), span);
            return true;
        }
        let (set, mut undo) = self.large_mut();
        let existed = set.remove(member);
        if existed {
            undo.log(put_back, &[member]);
        }
        existed
    }
}

fn put_back(large: &mut Large, mut operands: Operands) {
    LargeSet::of_mut(large).insert(operands.bytes());
}

fn take_out(large: &mut Large, mut operands: Operands) {
    LargeSet::of_mut(large).remove(operands.bytes());
}
