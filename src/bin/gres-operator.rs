use clap::Parser;
use gres_operator::operator;

fn main() -> anyhow::Result<()> {
    operator::main(operator::Command::parse())
}
