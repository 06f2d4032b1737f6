"""What a paper's methods say of each kind of system. A kind that is not here is named by its key."""

from riskfold.core.recipes import Training
from riskfold.systems.base import System, model_name
from riskfold.systems.heads.encoder import EncoderSystem
from riskfold.systems.heads.encoder_recipe import EncoderTraining
from riskfold.systems.heads.recipe import FULL_RATE_WIDTH
from riskfold.systems.heads.system import Heads
from riskfold.systems.hosted.system import Hosted
from riskfold.systems.imported import Imported
from riskfold.systems.language.full import Full
from riskfold.systems.language.qlora import Qlora
from riskfold.systems.language.zero_shot import ZeroShot
from riskfold.systems.majority import Majority
from riskfold.systems.pretrained import Pretrained
from riskfold.systems.words.models import WordModel
from riskfold.systems.words.tfidf import Tfidf
from riskfold.systems.words.tfidf_svm import TfidfSvm

SUMMARIES: dict[type[System], str] = {
    Qlora: "LoRA adapters on a prompted language model, with the loss on the answer's tokens only",
    Heads: "a linear head for each task on a backbone's token states, trained with a LoRA adapter",
    Full: "a prompted language model with all weights fine-tuned, with the loss on the answer's tokens only",
    EncoderSystem: "a fully fine-tuned encoder, whose epoch was chosen on posts that it did not train on",
    ZeroShot: "a prompted language model with no further training",
    Tfidf: "logistic regression with balanced classes on TF-IDF features of word and character n-grams",
    TfidfSvm: "a linear SVM on TF-IDF features of words",
    Majority: "the commonest answer among the training posts, whatever the post",
    Hosted: "a hosted language model, asked once for each post and task",
    Imported: "answers that were made elsewhere and imported",
}
# What follows the summary in a study whose posts need `script_tokens`.
IN_UNSPACED_SCRIPTS: dict[type[System], str] = {
    Tfidf: ", where each character of a script without spaces counts as a word",
    TfidfSvm: ", and of character 1-2-grams in scripts without spaces",
}


def summary(system: System, script_tokens: bool) -> str:
    """What its kind is, in a few words."""
    what = SUMMARIES.get(type(system), f"a system of the kind {system.entry.kind}")
    return what + IN_UNSPACED_SCRIPTS.get(type(system), "") if script_tokens else what


def settings_of(system: System) -> dict[str, str]:
    """The settings that a reader needs to train it again, by their names in prose."""
    settings: dict[str, object] = {}
    if isinstance(system, Qlora | Heads | Full):
        settings |= _optimisation(system.training)
    if isinstance(system, EncoderSystem):
        settings |= _optimisation(system.entry.training.for_task(system.codebook.tasks[system.tasks[0]]))
    if isinstance(system, Qlora | Heads):
        training = system.training
        settings |= {
            "LoRA rank": training.lora_rank,
            "LoRA alpha": training.lora_alpha,
            "LoRA dropout": training.lora_dropout,
        }
    if isinstance(system, Heads):
        if system.scales_rate:
            settings["factor on the adapter's learning rate"] = f"min(1, {FULL_RATE_WIDTH} / hidden size)"
        settings["share of layers kept"] = (
            system.entry.layer_share or "half of a decoder or all of an encoder"
        )
    if isinstance(system, Pretrained):
        settings["quantisation"] = system.backbone_settings.quantisation
        settings["tokens read of a post"] = system.max_post_tokens
    if isinstance(system, Tfidf | TfidfSvm):
        settings["C"] = system.entry.inverse_penalty
    if isinstance(system, WordModel) and system.entry.min_users > 1:
        settings["fewest writers of a feature"] = system.entry.min_users
    if system.entry.teacher:
        settings["teacher"] = system.entry.teacher
    if isinstance(system, Hosted):
        settings["model"] = model_name(system.host_settings.model)
        settings["temperature"] = system.host_settings.options.get("temperature", "the server's default")
    return {
        name: f"{value:g}" if isinstance(value, float) else str(value) for name, value in settings.items()
    }


def _optimisation(training: Training | EncoderTraining) -> dict[str, object]:
    return {
        "epochs": training.epochs,
        "batch size": training.examples_per_step,
        "learning rate": training.learning_rate,
        "warm-up share": training.warmup_share,
        "weight decay": training.weight_decay,
        "gradient clipping": training.max_grad_norm or "none",
        "seed": training.seed,
    }
