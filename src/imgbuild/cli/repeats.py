"""Refuses an option that takes one value and is given twice. Click would keep only the last."""

from collections import Counter

import click


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
            group_values = ctx.parent.params if ctx.parent else {}
            for option, times in Counter(occurrences).items():
                if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                    is_before_the_command = group_values.get(str(option.name)) is not None
                    if times > 1 or is_before_the_command:
                        ctx.fail(f"Option '{option.opts[-1]}' may be given only once.")
        return super().parse_args(ctx, args)
