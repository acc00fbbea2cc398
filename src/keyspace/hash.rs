//! Changes to a hash.

use super::Writer;
use super::journal::Operands;
use crate::collections::packed;
use crate::value::hash::{self, HashView, LargeHash, Pair};
use crate::value::{Form, Hash, Large};

impl Writer<'_, Hash> {
    /// Returns whether the field is new.
    #[inline]
    pub fn set(&mut self, field: &[u8], value: &[u8]) -> bool {
        if let view @ HashView::Packed(elements) = self.view() {
            let old = hash::find(elements, field).map(|found| found.value_span);
            if hash::stays_packed(elements, old.is_none(), field, value) {
                match old.clone() {
                    Some(span) => packed::replace(&mut self.packed_mut(), span, 1, &[value]),
                    None => packed::append(&mut self.packed_mut(), &[field, value]),
                }
                return old.is_none();
            }
            self.upgrade(view.iter().collect());
        }
        let (hash, mut undo) = self.large_mut();
        let old = hash.pairs.put(Pair::new(field, value));
        match &old {
            Some(old) => undo.log(put_back, &[field, old.parts().1]),
            None => undo.log(take_out, &[field]),
        }
        old.is_none()
    }

    /// Returns whether the field was there.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        if let HashView::Packed(elements) = self.view() {
            let Some(found) = hash::find(elements, field) else { return false };
            let span = found.field_at..found.value_span.end;
            packed::replace(&mut self.packed_mut(), span, 2, &[]);
            return true;
        }
        let (hash, mut undo) = self.large_mut();
        hash.pairs.remove(field).inspect(|old| undo.log(put_back, &[field, old.parts().1])).is_some()
    }
}

fn put_back(large: &mut Large, mut operands: Operands) {
    LargeHash::of_mut(large).pairs.put(Pair::new(operands.bytes(), operands.bytes()));
}

fn take_out(large: &mut Large, mut operands: Operands) {
    LargeHash::of_mut(large).pairs.remove(operands.bytes());
}
