//! Reading and patching compiled functions, to spare scripts the lookups that the sandbox would add.
//!
//! ```text
//! instruction:  | B: 9 | C: 9 | A: 8 | opcode: 6 |     B and C together are a constant's index
//! ```

use super::heap::luaM_realloc_;
use super::layout::{Closure, Prototype, Value};
use super::{Frame, Index};

const LOAD_CONSTANT: u32 = 1;
const GET_GLOBAL: u32 = 5;
const GET_TABLE: u32 = 6;
const SET_GLOBAL: u32 = 7;
const SET_LIST: u32 = 34;
const MOST_CONSTANTS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Instruction(u32);

impl Instruction {
    fn opcode(self) -> u32 {
        self.0 & 0x3f
    }

    fn a(self) -> u32 {
        self.0 >> 6 & 0xff
    }

    fn c(self) -> u32 {
        self.0 >> 14 & 0x1ff
    }

    /// The constant with which it replaces `register` by a field of that register, if that is what it does.
    fn field_of(self, register: u32) -> Option<usize> {
        let is_in_place = self.opcode() == GET_TABLE && self.a() == register && self.0 >> 23 == register;
        self.c().checked_sub(256).filter(|_| is_in_place).map(|index| index as usize)
    }
}

impl Frame<'_> {
    /// The prototypes of the function at `index` and of those defined in it. They live as long as it does.
    fn prototypes(&self, index: Index) -> impl Iterator<Item = *mut Prototype> + use<> {
        assert!(self.is_lua_function(index));
        // SAFETY: a Lua closure has a prototype, and each array is read within its length.
        unsafe {
            let mut all =
                vec![(*self.value(index).payload.object.cast::<Closure>()).function.cast::<Prototype>()];
            for next in 0.. {
                let Some(&parent) = all.get(next) else { break };
                all.extend((0..(*parent).child_count as usize).map(|child| *(*parent).children.add(child)));
            }
            all.into_iter()
        }
    }

    /// Whether the function at `index`, or one defined in it, may assign to a global.
    pub fn may_assign_globals(&self, index: Index) -> bool {
        // SAFETY: the prototypes are live, and so is their code.
        let code =
            |it: *mut Prototype| unsafe { std::slice::from_raw_parts((*it).code, (*it).code_len as usize) };
        self.prototypes(index).flat_map(code).any(|&word| Instruction(word).opcode() == SET_GLOBAL)
    }

    /// Makes each `library.name` in the function at `index` one lookup in place of four, by loading the real
    /// table of that view in `globals` as a constant. The next instruction overwrites it with the field, which
    /// exists, so the script never holds it, and error messages name the field as before.
    pub fn bind_libraries(&mut self, index: Index, globals: Index) {
        let globals = self.absolute(globals);
        for function in self.prototypes(index) {
            // SAFETY: the function is not running, and stays on the stack. Its instructions name constants that it
            // has. The real tables are reachable from `globals` for good, so they need no barrier.
            unsafe {
                let code = std::slice::from_raw_parts_mut((*function).code, (*function).code_len as usize);
                let (own, mut at) = ((*function).constant_count as usize, 0);
                while let Some(&[first, second]) = code[at..].first_chunk() {
                    let (first, second) = (Instruction(first), Instruction(second));
                    let constant = |index: usize| *(*function).constants.add(index);
                    if first.opcode() == GET_GLOBAL
                        && let Some(field) = second.field_of(first.a())
                        && let Some(table) =
                            self.library_with(globals, constant(first.0 as usize >> 14), constant(field))
                        && let Some(slot) = self.constant_for(function, own, table)
                    {
                        code[at] = LOAD_CONSTANT | first.a() << 6 | (slot as u32) << 14;
                    }
                    // A long list has its position in a word of its own, which is no instruction.
                    at += if first.opcode() == SET_LIST && first.c() == 0 { 2 } else { 1 };
                }
            }
        }
    }

    /// The real table behind `globals[name]`, if that is a view of one that has `field`.
    fn library_with(&mut self, globals: Index, name: Value, field: Value) -> Option<Value> {
        let top = self.top();
        self.push(name);
        self.get(globals);
        let table = self.push_view_target(-1).then(|| self.value(-1)).filter(|_| {
            self.push(field);
            self.get(-2);
            !self.is_nil(-1)
        });
        self.set_top(top);
        table
    }

    /// Finds or adds a table among the constants that follow the first `own`.
    ///
    /// # Safety
    /// `function` is live and not running.
    unsafe fn constant_for(&self, function: *mut Prototype, own: usize, table: Value) -> Option<usize> {
        // SAFETY: the added constants are all tables, and allocation cannot fail.
        unsafe {
            let (len, constants) = ((*function).constant_count as usize, (*function).constants);
            let found =
                (own..len).find(|&slot| (*constants.add(slot)).payload.object == table.payload.object);
            if found.is_some() || len + 1 >= MOST_CONSTANTS {
                return found;
            }
            let size = |len| len * size_of::<Value>();
            (*function).constants =
                luaM_realloc_(self.thread, constants.cast(), size(len), size(len + 1)).cast();
            (*function).constants.add(len).write(table);
            (*function).constant_count += 1;
            Some(len)
        }
    }
}
