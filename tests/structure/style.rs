//! Habits that make code short and hard to read, and that clippy has no lint for. `src/lib.rs` turns on the
//! lints that it does have.

use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Expr, Pat, Type};

/// Folders that are not yet held to these rules. `src/plugin/mod.rs` exempts them from the lints too.
const EXEMPT: [&str; 1] = ["src/plugin/sbatch"];

const TWO_LETS: &str = "give each value a `let` of its own";
const HIDDEN_IF: &str = "this closure ignores the item, so write an `if`";
const HIDDEN_LOOP: &str = "write a `for` loop";
const UNNAMED_FIELDS: &str = "make a struct of a tuple that has a `bool` or more than two fields";

/// The line of each fault, and what to write instead.
#[derive(Default)]
struct Faults(Vec<(usize, &'static str)>);

impl Faults {
    fn of(file: &syn::File) -> Vec<(usize, &'static str)> {
        let mut faults = Self::default();
        faults.visit_file(file);
        faults.0
    }

    fn add(&mut self, place: &impl Spanned, advice: &'static str) {
        self.0.push((place.span().start().line, advice));
    }
}

fn ignores_its_item(argument: &Expr) -> bool {
    matches!(argument, Expr::Closure(closure) if matches!(closure.inputs.first(), Some(Pat::Wild(_))))
}

fn is_bool(field: &Type) -> bool {
    matches!(field, Type::Path(name) if name.path.is_ident("bool"))
}

impl Visit<'_> for Faults {
    /// The rows of a test's table are tuples for good reason.
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_local(&mut self, local: &syn::Local) {
        let pattern = match &local.pat {
            Pat::Type(typed) => &*typed.pat,
            plain => plain,
        };
        if let (Pat::Tuple(_), Some(init)) = (pattern, &local.init)
            && matches!(*init.expr, Expr::Tuple(_))
            && init.diverge.is_none()
        {
            self.add(local, TWO_LETS);
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_assign(&mut self, assignment: &syn::ExprAssign) {
        if let (Expr::Tuple(_), Expr::Tuple(_)) = (&*assignment.left, &*assignment.right) {
            self.add(assignment, TWO_LETS);
        }
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        match call.method.to_string().as_str() {
            "filter" | "take_while" | "skip_while" | "is_some_and" | "is_none_or" | "take_if"
                if call.args.iter().any(ignores_its_item) =>
            {
                self.add(&call.method, HIDDEN_IF);
            }
            "for_each" | "try_for_each" => self.add(&call.method, HIDDEN_LOOP),
            _ => {}
        }
        visit::visit_expr_method_call(self, call);
    }

    fn visit_type_tuple(&mut self, tuple: &syn::TypeTuple) {
        if tuple.elems.len() > 2 || tuple.elems.iter().any(is_bool) {
            self.add(tuple, UNNAMED_FIELDS);
        }
        visit::visit_type_tuple(self, tuple);
    }
}

#[test]
fn each_statement_does_one_thing() {
    let mut report = String::new();
    for file in crate::source_files() {
        if EXEMPT.iter().any(|folder| file.starts_with(folder)) {
            continue;
        }
        for (line, advice) in Faults::of(&crate::parse(&file)) {
            report += &format!("{}:{line}: {advice}\n", file.display());
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn each_habit_is_found_and_its_plain_form_passes() {
    for (statement, advice) in [
        ("let (a, b) = (1, 2);", Some(TWO_LETS)),
        ("let (a, b): (u8, u8) = (1, 2);", Some(TWO_LETS)),
        ("(self.a, self.b) = (1, 2);", Some(TWO_LETS)),
        ("let (a, b) = split();", None),
        ("let (Some(a), Some(b)) = (x, y) else { return };", None),
        ("let a = x.filter(|_| is_on);", Some(HIDDEN_IF)),
        ("let a = x.filter(|pod| pod.is_on);", None),
        ("pods.for_each(drop);", Some(HIDDEN_LOOP)),
        ("let a: Vec<(i64, bool)>;", Some(UNNAMED_FIELDS)),
        ("let a: (u8, u8, u8);", Some(UNNAMED_FIELDS)),
        ("let a: Vec<(Name, Pod)>;", None),
    ] {
        let file = syn::parse_file(&format!("fn f() {{ {statement} }}")).unwrap();
        assert_eq!(Faults::of(&file), Vec::from_iter(advice.map(|advice| (1, advice))), "{statement}");
    }
}
