"""Each program marks the line that should be reported with a comment naming the kind."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def batches(count=8):
    return [(torch.randn(4, 3, device="cuda"), torch.randn(4, 3, device="cuda"))] * count


@program
def running_total_after_backward(model):
    total = 0
    for x, y in batches(3):
        loss = F.mse_loss(model(x), y)
        loss.backward()
        total += loss  # graph-retention


@program
def weighted_total_before_a_scaled_backward(model):
    total = torch.zeros((), device="cuda")
    for x, y in batches():
        loss = F.mse_loss(model(x), y)
        total = total + loss * len(x)  # graph-retention
        (loss / 2).backward()


@program
def moving_average_of_the_loss(model):
    average = 0
    for x, y in batches():
        loss = F.mse_loss(model(x), y)
        loss.backward()
        average = 0.9 * average + 0.1 * loss  # graph-retention


@program
def list_of_losses(model):
    history = {"loss": []}
    for x, y in batches():
        loss = F.mse_loss(model(x), y)
        loss.backward()
        history["loss"].append(loss)  # graph-retention


@program
def state_never_detached(model):
    state = torch.zeros(4, 3, device="cuda")
    for x, y in batches():
        state = model(state + x)  # graph-retention
        F.mse_loss(state, y).backward(retain_graph=True)


@program
def moving_average_in_a_buffer(model):
    average = torch.zeros(3, device="cuda")

    def forward(x):
        out = model(x)
        mean = out.mean(0)
        average.mul_(0.9).add_(mean)  # graph-retention
        return out

    for x, y in batches():
        F.mse_loss(forward(x), y).backward()


@program
def moving_average_after_backward(model):
    average = torch.zeros(3, device="cuda")
    for x, y in batches():
        out = model(x)
        F.mse_loss(out, y).backward()
        mean = out.mean(0)
        average = torch.lerp(average, mean, 0.1)  # graph-retention
        corrected = average / 0.5
    return corrected


@program
def records_of_each_step(model):
    records = {}
    for step, (x, y) in enumerate(batches()):
        out = model(x)
        F.mse_loss(out, y).backward()
        records[step] = {"spread": out.std()}  # graph-retention


@program
def predictions_without_no_grad(model):
    predictions = [model(x) for x, _ in batches()]
    return torch.cat(predictions).argmax(1)  # graph-retention


@program
def outputs_joined_for_one_backward(model):
    torch.cat([model(x) for x, _ in batches()]).sum().backward()
    losses = [F.mse_loss(model(x), y) for x, y in batches()]
    torch.stack(losses).tolist()
    sum(losses).backward()


@program
def parts_of_one_forward_pass_joined(model):
    hidden = model(next(iter(batches()))[0])
    return torch.cat([hidden.sin(), hidden.cos(), hidden.tanh()])


@program
def evaluation_without_no_grad(model):
    total = 0
    for x, y in batches():
        total += F.mse_loss(model(x), y)  # graph-retention
    return total.item()


@program
def evaluation_with_no_grad(model):
    with torch.no_grad():
        return sum(F.mse_loss(model(x), y) for x, y in batches()).item()


@program
def detached_totals(model):
    tensor, number, old_style = 0, 0, 0
    for x, y in batches():
        loss = F.mse_loss(model(x), y)
        tensor += loss.detach()
        old_style += loss.data
        loss.backward()
        number += loss.item()


@program
def gradient_accumulation(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, (x, y) in enumerate(batches(12)):
        (F.mse_loss(model(x), y) / 4).backward()
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()


@program
def truncated_backprop(model):
    for cut in (torch.Tensor.detach, lambda state: state.data):
        state = torch.zeros(4, 3, device="cuda")
        for _ in range(6):
            state, loss = cut(state), 0
            for x, y in batches(5):
                state = model(state + x)
                loss += F.mse_loss(state, y)
            loss.item()
            loss.backward()


@program
def objective_of_many_terms(model):
    for x, y in batches():
        loss = F.mse_loss(model(x), y) + F.l1_loss(model(x), y)
        loss = loss + 0.1 * sum(p.square().sum() for p in model.parameters())
        loss.backward()


@program
def sum_of_given_losses_detached_at_the_end(model):
    losses = [F.mse_loss(model(x), y) for x, y in batches()]
    return sum(loss * 4 for loss in losses).detach()


@program
def losses_made_first_and_differentiated_in_turn(model):
    losses = [F.mse_loss(model(x), y) for x, y in batches()]
    for loss in losses:
        loss.backward()
    return losses


@program
def keeping_the_first_and_the_previous_loss(model):
    first = previous = None
    for x, y in batches():
        loss = F.mse_loss(model(x), y)
        loss.backward()
        first, previous = loss if first is None else first, loss
    return previous


@program
def graphs_that_only_garbage_holds(model):
    for x, y in batches():
        step = {"loss": F.mse_loss(model(x), y)}
        step["self"] = step
        step["loss"].backward()


@program
def second_order_inner_loop(model):
    weight, total = model[0].weight, 0
    for x, y in batches():
        loss = F.mse_loss(x @ weight, y)
        weight = weight - 0.1 * torch.autograd.grad(loss, weight, create_graph=True)[0]
        total = total + loss
    total.backward()


@program
def checkpointing(model):
    for x, y in batches():
        for reentrant in (True, False):
            hidden = checkpoint(model, model(x), use_reentrant=reentrant)
            F.mse_loss(hidden, y).backward()


@program
def penalty_from_data(model):
    ((x, y),) = batches(1)
    penalty = 0
    for parameter in model.parameters():
        penalty += parameter.data.norm()  # data-cuts-gradient
    (F.mse_loss(model(x), y) + 0.1 * penalty).backward()


@program
def second_loss_from_data(model):
    ((x, y),) = batches(1)
    out = model(x)
    extra = F.l1_loss(out.data, y)  # data-cuts-gradient
    torch.stack([F.mse_loss(out, y), extra]).mean().backward()


@program
def data_between_layers(model):
    ((x, y),) = batches(1)
    hidden = model[0](x).data  # data-cuts-gradient
    F.mse_loss(model[2](hidden.relu()), y).backward()


@program
def weight_used_through_data(model):
    ((x, y),) = batches(1)
    out = x @ model[0].weight.data.T + model[0].bias  # data-cuts-gradient
    F.mse_loss(out, y).backward()


@program
def loss_wrapped_again(model):
    ((x, y),) = batches(1)
    loss = F.mse_loss(model(x), y).data  # data-cuts-gradient
    loss.requires_grad_().backward()


@program
def accuracy_from_data(model):
    for x, _ in batches():
        out = model(x)
        confidence, predicted = torch.max(out.data, 1)
        confidence.mean().item()
        F.cross_entropy(out, predicted).backward()


@program
def gradients_stopped_on_purpose(model):
    ((x, _),) = batches(1)
    out = model(x)
    (out - out.data.max()).sum().backward(retain_graph=True)
    out = model(x)
    (out + (out.round() - out).data).sum().backward()
    teacher = nn.Linear(3, 3).cuda()
    F.mse_loss(model(x), teacher(x).data).backward()
    state = next(model.parameters()).data.new(4, 3).zero_()
    (model(x) + state + torch.zeros_like(model(x).data)).sum().backward()


@program
def adversarial_training(model):
    critic = nn.Linear(3, 1).cuda()
    for x, _ in batches():
        fake = model(x)
        critic(fake.data).mean().backward()
        for parameter in critic.parameters():
            parameter.data.add_(parameter.grad.data, alpha=-0.1)
            parameter.data.clamp_(-0.5, 0.5)
        critic(fake).mean().neg().backward()


@program
def old_style_optimizer_with_a_moving_average(model):
    shadows = [parameter.data.clone() for parameter in model.parameters()]
    for x, y in batches():
        F.mse_loss(model(x), y).backward()
        for parameter, shadow in zip(model.parameters(), shadows, strict=True):
            parameter.data -= 0.1 * parameter.grad.data
            parameter.data = parameter.data.clamp(-1, 1)
            parameter.grad.data.zero_()
            shadow.mul_(0.9).add_(parameter.data, alpha=0.1)


@program
def weight_changed_before_backward(model):
    ((x, y),) = batches(1)
    loss = F.mse_loss(model(x), y)
    model[2].weight.data.clamp_(-0.1, 0.1)  # data-mutates-saved-tensor
    loss.backward()


@program
def output_changed_through_a_view(model):
    out = torch.ones(3, device="cuda", requires_grad=True).sigmoid()
    alias = out.data
    alias[:2][0] = 0  # data-mutates-saved-tensor
    out.sum().backward()


@program
def data_assigned_before_backward(model):
    weight = torch.ones(3, device="cuda", requires_grad=True)
    loss = weight.square().sum()
    weight.data = weight.data * 2  # data-mutates-saved-tensor
    loss.backward()


@program
def changing_what_backward_does_not_need(model):
    ((x, y),) = batches(1)
    loss = F.mse_loss(model(x), y)
    model[2].bias.data.zero_()
    loss.backward()
