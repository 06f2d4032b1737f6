"""What can be wrong with a student and its teacher. Each problem begins with its key."""

from collections.abc import Iterator

from riskfold.core.errors import unknown
from riskfold.study.answerers import Answerers
from riskfold.study.config import Study
from riskfold.study.lineup_checks import TasksOf
from riskfold.systems.base import System


def teaching_problems(
    study: Study, answerers: Answerers, student: System, running: TasksOf, all_tasks_of: TasksOf
) -> Iterator[str]:
    key, teacher = f"systems.{student.name}.teacher", str(student.entry.teacher)
    if not study.transfer:
        yield f"transfer: {student.name} has a teacher, so give a file of unlabelled posts to teach it on"
    if not student.traits.per_fold:
        yield f"{key}: the kind {student.entry.kind} learns from no posts"
    if student.entry.user_share < 1:
        yield f"{key}: a teacher has seen more users than user_share allows; leave one of the two out"
    if teacher not in all_tasks_of:
        yield from unknown(key, [teacher], all_tasks_of, "system or ensemble")
        return
    if teacher not in running:
        yield f"{key}: {teacher!r} is switched off by not_run; switch its student off too"
        return
    tasks = [task for task in student.tasks if task in running[teacher]]
    if not tasks:
        yield f"{key}: {teacher!r} answers no task of the mix {student.entry.mix!r}"
    if any((combiner := answerers.combiner(teacher, task)) and combiner.learns for task in tasks):
        yield (
            f"{key}: {teacher!r} is fitted to out-of-fold predictions, through which each fold's labels "
            "would reach its own student. Name a system, or an ensemble with `method: mean`"
        )
    for member in map(answerers.all_systems.__getitem__, answerers.members(teacher)):
        if member.entry.teacher:
            yield f"{key}: {member.name!r} is a student itself, and cannot teach"
        if not member.traits.answers_new_posts:
            yield f"{key}: {member.name!r} has its answers from a file, and cannot read the transfer posts"
        if study.validation and member.traits.chooses_epoch:
            yield f"{key}: {member.name!r} chooses its epoch on the validation part, which scores its student"
