//! Finding expressions in a syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};

/// The outermost expressions that pass a test, but for those in subqueries.
pub(crate) fn own_nodes(tree: &impl Visit, test: impl Fn(&ast::Expr) -> bool) -> Vec<ast::Expr> {
    let mut search = Search { test, found: Vec::new(), hidden: 0 };
    let _ = tree.visit(&mut search);
    search.found
}

struct Search<T> {
    test: T,
    found: Vec<ast::Expr>,
    /// How many subqueries and matches enclose the current node.
    hidden: usize,
}

impl<T: Fn(&ast::Expr) -> bool> Visitor for Search<T> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.hidden += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        self.hidden -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        if (self.test)(expr) {
            self.found.extend((self.hidden == 0).then(|| expr.clone()));
            self.hidden += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        self.hidden -= usize::from((self.test)(expr));
        ControlFlow::Continue(())
    }
}
